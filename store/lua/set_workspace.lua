#!lua flags=allow-oom
-- Records an attempt's worktree, which ties the attempt to the work directory that has it.
-- Args: fence, workspace ({host, repo, path, branch, commit, is_ready}, where host is the work directory).
local attempts = require("attempts")
local call = require("call")
local leases = require("leases")
local work_dirs = require("work_dirs")

return call.run(function(args)
  local attempt, workspace = leases.fence(args.fence), args.workspace
  if not workspace.is_ready then
    workspace.queue = attempt.queue
    work_dirs.visit(workspace.host, attempt.owner.host)
  else
    workspace.queue = attempt.workspace.queue
  end
  attempt.workspace = workspace
  attempts.save(attempt)
end)
