#!lua flags=allow-oom
-- A worker says that it can use a work directory, and learns what to clean up there or on a git remote.
-- Args: work_dir, process, removed (something that an earlier call returned). Returns some things to remove.
local call = require("call")
local keys = require("keys")
local settings = require("settings")
local work_dirs = require("work_dirs")

local PAGE = 16

return call.run(function(args)
  local own, anyones = keys.cleanups .. args.work_dir, keys.cleanups .. work_dirs.ANY
  work_dirs.visit(args.work_dir, args.process)
  if args.removed then
    redis.call("SREM", own, args.removed)
    redis.call("SREM", anyones, args.removed)
  end
  local found = redis.call("SRANDMEMBER", own, 1)
  for _, leftover in ipairs(redis.call("SRANDMEMBER", anyones, PAGE)) do
    if cjson.decode(leftover).at < call.now - settings.session_retention then
      redis.call("SREM", anyones, leftover)
    else
      found[#found + 1] = leftover
    end
  end
  return found[1] and found
end)
