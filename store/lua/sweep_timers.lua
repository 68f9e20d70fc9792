#!lua flags=allow-oom
-- Does a share of the chores that are due, and lists sessions that are due a continuation.
-- Returns {wait, due}: the ms until the next timer, and {sid, profile} for the caller to admit.
local call = require("call")
local chores = require("chores")
local keys = require("keys")
local settings = require("settings")

local PAGE = 50

return call.run(function()
  local reply = { wait = chores.run(), due = {} }
  for _, profile in ipairs(redis.call("ZRANGE", keys.profiles, call.now, "+inf", "BYSCORE")) do
    local sids = redis.call("ZRANGE", keys.due .. profile, "-inf", call.now, "BYSCORE", "LIMIT", 0, PAGE)
    for _, sid in ipairs(sids) do
      -- Postponed rather than removed, in case the caller dies before it admits.
      redis.call("ZADD", keys.due .. profile, call.now + settings.sweep, sid)
      reply.due[#reply.due + 1] = { sid = sid, profile = profile }
    end
    if #sids == PAGE then
      call.alarm(call.now)
    end
  end
  return reply
end)
