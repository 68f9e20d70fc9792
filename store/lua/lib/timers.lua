-- Work for later, or too much for one script. timer_handlers.lua says what each kind does.
local call = require("call")
local keys = require("keys")

local timers = {}

function timers.set(kind, id, at)
  redis.call("ZADD", keys.timers, at, kind .. ":" .. id)
  call.alarm(at)
end

function timers.clear(kind, id)
  redis.call("ZREM", keys.timers, kind .. ":" .. id)
end

return timers
