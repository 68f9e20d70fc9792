#!lua flags=allow-oom
-- Lets a continuation take a session's results that were suppressed, a page of them at a time.
-- Args: session_id, metadata, after (what the last page returned). Returns where to go on, or nothing at the end.
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local keys = require("keys")
local sessions = require("sessions")

local PAGE = 100

return call.run(function(args)
  local session = sessions.named(args.session_id)
  if not session then
    return
  elseif not args.after then
    sessions.open(args.session_id, args.metadata)
    session.suppressed, session.continuations = nil, 0
    sessions.save(session)
    redis.call("ZREM", keys.suppressed, session.sid)
  end
  local ids = redis.call("ZRANGE", keys.inbox .. session.sid, "(" .. (args.after or 0), "+inf", "BYSCORE",
    "LIMIT", 0, PAGE)
  for _, id in ipairs(ids) do
    local result = attempts.load(id)
    if result.suppressed_by then
      result.suppressed_by = nil
      attempts.save(result)
    end
    delivery.offer(result)
  end
  return #ids == PAGE and attempts.load(ids[PAGE]).order or nil
end)
