#!lua
-- A retry retries a child of the attempt before it, as its own child. For one that its code will not delegate again.
-- Args: fence, attempt_id, new_id. Returns the retry's id, or nothing if the child cannot be retried.
local acceptance = require("acceptance")
local attempts = require("attempts")
local call = require("call")
local leases = require("leases")
local runs = require("runs")

return call.run(function(args)
  local parent, old = leases.fence(args.fence), attempts.load(args.attempt_id)
  local session, run = attempts.session(parent), old and runs.load(old.run_id)
  if old and old.retried_by == args.new_id then
    return args.new_id
  elseif not (old and old.parent_attempt_id and acceptance.is_retriable(old, session))
    or old.run_id and (not run or run.uncertain or run.attempt_id ~= old.attempt_id) then
    return
  elseif attempts.cancel_mark(parent) then
    call.refuse("Stopping", "attempt %s is cancelled", parent.attempt_id)
  end
  local ancestors = acceptance.ancestors_under(parent)
  acceptance.check_limits(session, ancestors, 1)
  local changes = { ancestors = ancestors, parent_run_id = parent.attempt_id, parent_attempt_id = parent.attempt_id }
  acceptance.retry(old, args.new_id, changes, parent)
  return args.new_id
end)
