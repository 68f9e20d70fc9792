-- Work directories. Each `work_dir` has an id, and is shared by the workers that can use the worktrees and files in it.
-- A workspace stores that id as `host`, and an execution record as `site`.
-- Timers end these keys, since Redis may evict one that has an expiry. Attempts would then fail on workers that lack
-- their worktrees, and what is to be removed would stay on disk.
local call = require("call")
local keys = require("keys")
local settings = require("settings")
local timers = require("timers")

local work_dirs = {}

function work_dirs.visit(work_dir, process)
  local key = keys.work_dir .. work_dir
  redis.call("ZADD", key, call.now, process)
  redis.call("ZREMRANGEBYSCORE", key, "-inf", call.now - settings.worktree_wait)
  redis.call("ZUNIONSTORE", key, 1, key) -- drops an earlier release's expiry; PERSIST would need another ACL right
  timers.set("desert", work_dir, call.now + settings.worktree_wait)
end

function work_dirs.desert(work_dir)
  redis.call("UNLINK", keys.work_dir .. work_dir)
end

-- Work that is tied to a deserted work directory is open to every worker, which then finds that its worktree is gone.
function work_dirs.admits(work_dir, process)
  local key = keys.work_dir .. work_dir
  return redis.call("ZSCORE", key, process) or redis.call("EXISTS", key) == 0
end

-- Leaves a file or a worktree for the directory's workers to remove: {path}, with repo and branch for a worktree.
function work_dirs.clean_up_later(work_dir, leftover)
  redis.call("SADD", keys.cleanups .. work_dir, cjson.encode(leftover))
  timers.set("drop_cleanups", work_dir, call.now + settings.session_retention)
end

function work_dirs.drop_cleanups(work_dir)
  redis.call("UNLINK", keys.cleanups .. work_dir)
end

-- Where the attempt must run. On another queue than its worktree's, no worker there need serve it.
function work_dirs.of(attempt)
  local workspace = attempt.workspace
  return workspace and not workspace.is_removed and workspace.queue == attempt.queue and workspace.host or nil
end

local function copy(workspace)
  return cjson.decode(cjson.encode(workspace))
end

-- An agent's next attempt takes its worktree over, and with it the duty to have it removed.
function work_dirs.take_over(attempt, earlier)
  attempt.workspace, earlier.gave_workspace = copy(earlier.workspace), true
end

function work_dirs.share(child, parent)
  child.workspace = copy(parent.workspace)
  child.workspace.is_parents = true
end

function work_dirs.expire(attempt)
  local workspace = attempt.workspace
  if not (workspace.is_parents or workspace.is_removed or attempt.gave_workspace) then
    local worktree = { path = workspace.path, repo = workspace.repo, branch = workspace.branch }
    work_dirs.clean_up_later(workspace.host, worktree)
    workspace.is_removed = true
  end
end

return work_dirs
