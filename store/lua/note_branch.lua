#!lua flags=allow-oom
-- Notes that an owner fetches another attempt's branch, so that its later owners do too, wherever they are.
-- Args: fence, attempt_id, place ({host, repo}, which gets the branch).
local attempts = require("attempts")
local call = require("call")
local leases = require("leases")
local worktrees = require("worktrees")

local MOST_BRANCHES = 200

return call.run(function(args)
  local reader, source = leases.fence(args.fence), attempts.load(args.attempt_id)
  local branches = {}
  for _, id in ipairs(reader.branches or {}) do
    branches[#branches + 1] = id ~= args.attempt_id and id or nil
  end
  branches[#branches + 1] = args.attempt_id
  reader.branches = { unpack(branches, math.max(#branches - MOST_BRANCHES, 0) + 1) }
  attempts.save(reader)
  if source then
    worktrees.add_place(worktrees.holder(source), args.place)
  end
end)
