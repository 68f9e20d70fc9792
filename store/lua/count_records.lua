#!lua flags=no-writes
-- Counts a share of the records that fit some filters. Where the indexes can tell, it reads no record.
-- Args: before, and the filters of lib/selection.lua.
-- Returns {count, undecided, now, before}. `undecided` has what the caller needs to judge those that are not counted.
local call = require("call")
local selection = require("selection")
local views = require("views")

local REPORTING = 15

local function undecided_view(attempt)
  return {
    traits = attempt.traits, execution_status = attempt.execution_status, failure_category = attempt.failure_category,
    error_type = attempt.error_type, untyped_error = views.untyped_error(attempt),
  }
end

local function judge(plan, id, reply)
  local attempt, args = selection.match(plan, id), plan.args
  if attempt and (args.fragments or args.error_type and not attempt.error_type) then
    reply.undecided[#reply.undecided + 1] = undecided_view(attempt)
    selection.spend(plan, REPORTING)
  elseif attempt then
    reply.count = reply.count + 1
  end
end

return call.run(function(args)
  local plan, reply = selection.plan(args), { count = 0, undecided = {}, now = call.now }
  local known = not plan and 0 or selection.known_count(plan)
  if known then
    reply.count = known
  elseif plan.is_exact then
    reply.before = selection.sift_all(plan, function(ids) reply.count = reply.count + #ids end)
  else
    reply.before = selection.scan(plan, function(id) judge(plan, id, reply) end)
  end
  return reply
end)
