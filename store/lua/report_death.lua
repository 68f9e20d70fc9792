#!lua flags=allow-oom
-- Has a dead process's attempts taken over without waiting for its lease to lapse.
-- Args: process, delay (ms), seen_at (from one who found it missing: nothing is done if it has been heard from since).
local call = require("call")
local keys = require("keys")

return call.run(function(args)
  local seen_at = tonumber(redis.call("ZSCORE", keys.connected, args.process))
  if (not args.seen_at or args.seen_at == seen_at) and redis.call("ZSCORE", keys.process_leases, args.process) then
    redis.call("ZREM", keys.connected, args.process)
    redis.call("ZADD", keys.takeovers, "LT", call.now + args.delay, args.process)
  end
end)
