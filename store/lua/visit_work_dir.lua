#!lua flags=allow-oom
-- A worker says that it can use a work directory, and learns what to clean up there.
-- Args: work_dir, process, removed (what the last call returned). Returns one thing to remove, or nothing.
local call = require("call")
local keys = require("keys")
local work_dirs = require("work_dirs")

return call.run(function(args)
  work_dirs.visit(args.work_dir, args.process)
  if args.removed then
    redis.call("SREM", keys.cleanups .. args.work_dir, args.removed)
  end
  return redis.call("SRANDMEMBER", keys.cleanups .. args.work_dir) or nil
end)
