#!lua flags=allow-oom
-- A worker says that it can reach a site, and learns what to remove there.
-- Args: site, host, removed (what the last call returned). Returns one thing to remove, or nothing.
local call = require("call")
local keys = require("keys")
local sites = require("sites")

return call.run(function(args)
  sites.attend(args.site, args.host)
  if args.removed then
    redis.call("SREM", keys.litter .. args.site, args.removed)
  end
  return redis.call("SRANDMEMBER", keys.litter .. args.site) or nil
end)
