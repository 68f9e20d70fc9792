-- What passes from one attempt to another with a worktree, and what is removed when it expires.
-- A worktree's holder is the attempt that has the duty to have it removed. Its record has `sharing`, which is about
-- all who use the worktree:
--   latest, before: the latest snapshot, and the latest that another agent than that one's took;
--   users: the token of each owner that has entered; is_shared: whether a child has been given it;
--   places: the other clones that have its branch; has_moved: the files here are not yet those of the snapshots.
-- Each attempt has `snapshots` of its own: its `last`, and the `base`, which a replay of an empty journal starts from.
local attempts = require("attempts")
local call = require("call")
local docs = require("docs")
local keys = require("keys")
local work_dirs = require("work_dirs")

local MOST_SUCCESSORS, MOST_PLACES = 100, 64

local worktrees = {}

local function copy(value)
  return value and cjson.decode(cjson.encode(value))
end

function worktrees.holder(attempt)
  local branch = attempt.workspace.branch
  local function with_branch(id)
    local other = type(id) == "string" and attempts.load(id)
    return other and other.workspace and other.workspace.branch == branch and other
  end
  local holder = with_branch(attempt.workspace.holder) or attempt
  for _ = 1, MOST_SUCCESSORS do
    local successor = with_branch(holder.gave_workspace)
    if not successor then
      break
    end
    holder = successor
  end
  return holder
end

function worktrees.sharing(holder)
  holder.sharing = holder.sharing or {}
  return holder.sharing
end

local function is_same(place, other)
  return place.host == other.host and place.repo == other.repo
end

function worktrees.add_place(holder, place)
  local sharing, places = worktrees.sharing(holder), { { host = place.host, repo = place.repo } }
  for _, other in ipairs(sharing.places or {}) do
    places[#places + 1] = #places < MOST_PLACES and not is_same(place, other) and other or nil
  end
  sharing.places = places
  docs.save(keys.attempt .. holder.attempt_id, holder)
end

-- An agent's next attempt takes its worktree over, and with it the duty to have it removed.
function worktrees.take_over(attempt, earlier, how)
  attempt.workspace, attempt.sharing = copy(earlier.workspace), copy(earlier.sharing)
  attempt.workspace.unplaced_at, earlier.gave_workspace = nil, attempt.attempt_id
  local sharing = worktrees.sharing(attempt)
  if not how.goes_on then
    sharing.is_shared, sharing.before = nil, nil
  elseif how.goes_back and earlier.snapshots then -- past what its children did, too
    sharing.latest, sharing.before = copy(earlier.snapshots.last), nil
  end
end

-- A child that is to make a worktree of its own from this one needs only its commit, which a remote has too.
function worktrees.share(child, parent, is_isolated)
  local holder = worktrees.holder(parent)
  local sharing = worktrees.sharing(holder)
  child.workspace = copy(parent.workspace)
  child.workspace.is_parents = true
  if is_isolated then
    child.workspace.parents_snapshot = child.workspace.remote and copy(sharing.latest)
  else
    child.workspace.holder, sharing.is_shared = holder.attempt_id, true
    attempts.save(holder)
  end
end

function worktrees.expire(attempt)
  local workspace = attempt.workspace
  if workspace.is_parents or workspace.is_removed or attempt.gave_workspace then
    return
  end
  local function clean_up(place, tip)
    work_dirs.clean_up_later(place.host, {
      path = workspace.path, repo = place.repo, branch = workspace.branch, start = workspace.start, tip = tip,
    })
  end
  clean_up(workspace)
  for _, place in ipairs(attempt.sharing and attempt.sharing.places or {}) do
    if not is_same(place, workspace) then
      clean_up(place, workspace.tip)
    end
  end
  if workspace.remote then
    work_dirs.clean_up_later(work_dirs.ANY, {
      path = workspace.path, repo = workspace.repo, source = workspace.source, remote = workspace.remote,
      url = workspace.url, kept = workspace.tip ~= workspace.start and workspace.remote_ref or nil, at = call.now,
    })
  end
  workspace.is_removed, attempt.sharing, attempt.snapshots = true, nil, nil
end

return worktrees
