-- Work for later, or too much for one script. chores.lua says what each kind does.
local call = require("call")
local keys = require("keys")

local timers = {}

function timers.set(chore, id, at)
  redis.call("ZADD", keys.timers, at, chore .. ":" .. id)
  call.alarm(at)
end

function timers.clear(chore, id)
  redis.call("ZREM", keys.timers, chore .. ":" .. id)
end

return timers
