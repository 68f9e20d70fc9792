#!lua flags=allow-oom
-- Publishes a worker's definitions. The limits of the latest worker to start apply to the whole fleet.
-- Args: definitions ({route, queue, name, entry, concurrency, session_concurrency, interval}).
local call = require("call")
local gates = require("gates")
local keys = require("keys")

return call.run(function(args)
  for _, definition in ipairs(args.definitions) do
    local gate = gates.load(definition.name)
    gate.concurrency, gate.session_concurrency = definition.concurrency, definition.session_concurrency
    gate.interval, gate.routes[definition.route] = definition.interval, definition.queue
    gates.save(definition.name, gate)
    redis.call("HSET", keys.catalogue, definition.route,
      cjson.encode({ name = definition.name, entry = definition.entry, sequence = call.sequence() }))
    redis.call("ZADD", keys.served, "NX", call.now - 1, definition.route)
  end
end)
