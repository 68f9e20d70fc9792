-- Who gets a session's one turn next.
local call = require("call")
local keys = require("keys")

local turns = {}

-- As many results as one prompt could name at best.
turns.CANDIDATES = 100

-- The explicit turns that are still in line, each {id, expires_at}. One that stops asking loses its place.
function turns.line(session, without)
  local line = {}
  for _, waiter in ipairs(session.line or {}) do
    if waiter.expires_at > call.now and waiter.id ~= without then
      line[#line + 1] = waiter
    end
  end
  return line
end

function turns.pending(session)
  return redis.call("ZRANGE", keys.inbox .. session.sid, 0, turns.CANDIDATES - 1)
end

return turns
