-- Notifications to other processes. One may be lost, so whoever waits also reads again on a slow timer.
local keys = require("keys")

local LISTEN_MS = 120000

local pubsub = {}

function pubsub.listen(topic, process)
  redis.call("SADD", keys.listeners .. topic, process)
  redis.call("PEXPIRE", keys.listeners .. topic, LISTEN_MS)
end

function pubsub.notify(topic)
  for _, process in ipairs(redis.call("SPOP", keys.listeners .. topic, 1000)) do
    redis.call("PUBLISH", keys.channel .. process, topic)
  end
end

-- `news` is "stop" (cancel was asked for), "lost" (fenced), "go" (it has its limits again) or "steer".
function pubsub.tell_owner(attempt, news)
  redis.call("PUBLISH", keys.channel .. attempt.owner.host, news .. ":" .. attempt.owner.token)
end

return pubsub
