#!lua flags=allow-oom
-- Records an attempt's new worktree, which ties the attempt to the work directory that has it, or what has changed.
-- Args: fence, and workspace ({host, repo, path, branch, commit, ...}, where host is the work directory) or changes.
--   With `is_ready` among the changes, this owner has begun to use the worktree.
local attempts = require("attempts")
local call = require("call")
local leases = require("leases")
local work_dirs = require("work_dirs")
local worktrees = require("worktrees")

local function begin(attempt, workspace)
  local old = attempt.workspace
  local is_remade = old and not (old.is_parents or old.is_removed)
  attempt.sharing = is_remade and attempt.sharing and { places = attempt.sharing.places } or nil
  if is_remade then
    worktrees.add_place(attempt, old)
  end
  workspace.queue = attempt.queue
  attempt.workspace, attempt.snapshots = workspace, nil
  work_dirs.visit(workspace.host, attempt.owner.host)
end

local function change(attempt, changes)
  local holder = worktrees.holder(attempt)
  for name, value in pairs(changes) do
    attempt.workspace[name] = value
  end
  if changes.tip then -- a child may go on committing after its parent's function has returned
    holder.workspace.tip, holder.workspace.remote_ref = changes.tip, changes.remote_ref
  end
  if changes.is_ready then
    local sharing = worktrees.sharing(holder)
    sharing.users = sharing.users or {}
    sharing.users[attempt.attempt_id], sharing.has_moved = attempt.owner.token, nil
  end
  attempts.save(holder)
end

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  if args.workspace then
    begin(attempt, args.workspace)
  else
    change(attempt, args.changes)
  end
  attempts.save(attempt)
end)
