-- A site is one `work_dir`, and so the workers that can reach the worktrees and files in it.
local call = require("call")
local keys = require("keys")
local settings = require("settings")

local sites = {}

function sites.attend(site, host)
  local key = keys.site .. site
  redis.call("ZADD", key, call.now, host)
  redis.call("ZREMRANGEBYSCORE", key, "-inf", call.now - settings.worktree_wait)
  redis.call("PEXPIRE", key, settings.worktree_wait)
end

-- Work that is tied to a deserted site is open to every worker, which then finds that its worktree is gone.
function sites.admits(site, host)
  return redis.call("ZSCORE", keys.site .. site, host) or redis.call("EXISTS", keys.site .. site) == 0
end

-- Leaves a file or a worktree for the site's workers to remove. It is {path}, with repo and branch for a worktree.
function sites.discard(site, litter)
  redis.call("SADD", keys.litter .. site, cjson.encode(litter))
  redis.call("PEXPIRE", keys.litter .. site, settings.session_retention)
end

-- The site that the attempt must run at. On another queue than its worktree's, no worker there need serve it.
function sites.of(attempt)
  local workspace = attempt.workspace
  return workspace and not workspace.is_removed and workspace.queue == attempt.queue and workspace.host or nil
end

local function copy(workspace)
  return cjson.decode(cjson.encode(workspace))
end

-- An agent's next attempt takes its worktree over, and with it the duty to have it removed.
function sites.take_over(attempt, earlier)
  attempt.workspace, earlier.gave_workspace = copy(earlier.workspace), true
end

function sites.share(child, parent)
  child.workspace = copy(parent.workspace)
  child.workspace.is_parents = true
end

function sites.expire(attempt)
  local workspace = attempt.workspace
  if not (workspace.is_parents or workspace.is_removed or attempt.gave_workspace) then
    sites.discard(workspace.host, { path = workspace.path, repo = workspace.repo, branch = workspace.branch })
    workspace.is_removed = true
  end
end

return sites
