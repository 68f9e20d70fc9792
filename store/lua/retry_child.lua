#!lua
-- An attempt retries a child that failed or was cancelled, as its own child.
-- Args: fence, attempt_id, new_id. Returns the retry's id, or nothing if the child cannot be retried. That is how a
--   retry takes over a child which its code will not delegate again.
-- With identity and place it is a call of the attempt's code, and returns the journal entry or refuses.
local acceptance = require("acceptance")
local attempts = require("attempts")
local call = require("call")
local journal = require("journal")
local leases = require("leases")
local runs = require("runs")

local function is_retriable(old, session)
  local run = runs.load(old.run_id)
  return old.parent_attempt_id and old.execution_status ~= "completed" and acceptance.is_retriable(old, session)
    and (not old.run_id or run and not run.uncertain and run.attempt_id == old.attempt_id)
end

local function retry(parent, old, new_id)
  if attempts.cancel_mark(parent) then
    call.refuse("Stopping", "attempt %s is cancelled", parent.attempt_id)
  end
  local ancestors = acceptance.ancestors_under(parent)
  acceptance.check_limits(attempts.session(parent), ancestors, 1)
  local changes = { ancestors = ancestors, parent_run_id = parent.attempt_id, parent_attempt_id = parent.attempt_id }
  changes.turn_order = parent.turn_order
  acceptance.retry(old, new_id, changes, parent)
end

local function refuse(old, id)
  if old and old.retried_by then
    call.refuse("Conflict", "attempt %s was already retried as %s", id, old.retried_by)
  elseif old and not old.terminal_at then
    call.refuse("Conflict", "attempt %s has not ended; wait for it, or cancel it", id)
  end
  call.refuse("Conflict", "attempt %s cannot be retried: it has completed or expired, its agent has gone on, "
    .. "or a node of its run may have had effects; delegate the work again", id)
end

return call.run(function(args)
  local parent, old = leases.fence(args.fence), attempts.load(args.attempt_id)
  local entry = args.identity and journal.get(parent, args.identity)
  if entry or old and old.retried_by == args.new_id then
    return entry or args.new_id
  elseif not (old and is_retriable(old, attempts.session(parent))) then
    return args.identity and refuse(old, args.attempt_id)
  end
  retry(parent, old, args.new_id)
  local child = { child = args.new_id, awaited = old.notify ~= "none", place = args.place }
  return args.identity and journal.put(parent, args.identity, cjson.encode(child)) or args.new_id
end)
