#!lua flags=allow-oom
-- Fires a share of the timers that are due, and lists sessions that are due a continuation.
-- Returns {wait, due, schedules}: the ms until the next timer, {sid, profile} for the caller to admit, and views of
--   schedules for it to fire.
local call = require("call")
local keys = require("keys")
local settings = require("settings")
local timer_handlers = require("timer_handlers")

local PAGE = 50

return call.run(function()
  local reply = { wait = timer_handlers.run_due(), due = {} }
  reply.schedules = timer_handlers.claimed_schedules()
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
