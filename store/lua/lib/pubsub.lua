-- Hints to other processes. One may be lost, so whoever waits also reads again on a slow timer.
local keys = require("keys")

local LISTEN_MS = 120000

local signals = {}

function signals.listen(topic, host)
  redis.call("SADD", keys.listeners .. topic, host)
  redis.call("PEXPIRE", keys.listeners .. topic, LISTEN_MS)
end

function signals.notify(topic)
  for _, host in ipairs(redis.call("SPOP", keys.listeners .. topic, 1000)) do
    redis.call("PUBLISH", keys.channel .. host, topic)
  end
end

-- `news` is "stop" (cancel was asked for), "lost" (fenced), "go" (it holds its limits again) or "steer".
function signals.tell_owner(attempt, news)
  redis.call("PUBLISH", keys.channel .. attempt.owner.host, news .. ":" .. attempt.owner.token)
end

return signals
