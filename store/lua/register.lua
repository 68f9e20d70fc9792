#!lua flags=allow-oom
-- Publishes a worker's definitions. The limits of the latest worker to start apply to the whole fleet.
-- Args: definitions ({route, queue, name, entry, concurrency, session_concurrency, interval}),
--   limits (the rules of each named one).
local call = require("call")
local keys = require("keys")
local limiters = require("limiters")
local limits = require("limits")

return call.run(function(args)
  for name, rules in pairs(args.limits or {}) do
    limits.declare(name, rules, true)
  end
  for _, definition in ipairs(args.definitions) do
    local limiter = limiters.load(definition.name)
    limiter.concurrency, limiter.session_concurrency = definition.concurrency, definition.session_concurrency
    limiter.interval, limiter.routes[definition.route] = definition.interval, definition.queue
    limiters.save(definition.name, limiter)
    redis.call("HSET", keys.catalogue, definition.route,
      cjson.encode({ name = definition.name, entry = definition.entry, sequence = call.sequence() }))
    redis.call("ZADD", keys.served, "NX", call.now - 1, definition.route)
    -- The worker has dropped the wake-ups that reached it before now.
    redis.call("HDEL", keys.wakeups, definition.queue)
  end
end)
