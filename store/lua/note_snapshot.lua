#!lua flags=allow-oom
-- Records a snapshot of an attempt's worktree, and journals it if it is of a call.
-- Args: fence, snapshot ({id, number, ...}), is_base, identity, entry.
local attempts = require("attempts")
local call = require("call")
local journal = require("journal")
local leases = require("leases")
local worktrees = require("worktrees")

local function is_newer(snapshot, other)
  return not other or snapshot.number > other.number
end

return call.run(function(args)
  local attempt, snapshot = leases.fence(args.fence), args.snapshot
  local holder = worktrees.holder(attempt)
  local sharing, own = worktrees.sharing(holder), attempt.snapshots or {}
  snapshot.by = attempts.agent(attempt)
  own.base = args.is_base and snapshot or own.base
  own.last = is_newer(snapshot, own.last) and snapshot or own.last
  local latest = sharing.latest
  if is_newer(snapshot, latest) then
    sharing.latest, sharing.before = snapshot, latest and latest.by ~= snapshot.by and latest or sharing.before
  elseif latest.by ~= snapshot.by and is_newer(snapshot, sharing.before) then
    sharing.before = snapshot
  end
  attempt.snapshots = own
  attempts.save(holder)
  attempts.save(attempt)
  if args.identity then
    journal.put(attempt, args.identity, args.entry)
  end
end)
