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

return sites
