#!lua flags=allow-oom
-- Leaves an attempt to another worker, since this one has no clone of its repository.
-- Args: fence, delay. Returns false, and keeps the lease, once that has gone on for `worktree_wait`.
local call = require("call")
local leases = require("leases")
local ready = require("ready")
local reasons = require("reasons")
local recovery = require("recovery")
local settings = require("settings")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  local since = attempt.workspace.unplaced_at or call.now
  if call.now - since >= settings.worktree_wait then
    return false
  end
  attempt.workspace.unplaced_at = since
  if recovery.disown(attempt, "handed_over") then
    attempt.waiting_for, attempt.waiting_detail = reasons.stored("machine")
    ready.defer(attempt, attempt.waiting_for, call.now + args.delay)
  end
  return true
end)
