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

return call.run(function(args)
  local plan, reply = selection.plan(args), { count = 0, undecided = {}, now = call.now }
  if not plan or plan.is_exact and not plan.others[1] then
    reply.count = plan and plan.size or 0
    return reply
  end
  reply.before = selection.scan(plan, function(id)
    local attempt = not plan.is_exact and selection.match(plan, id)
    if attempt and (args.fragments or args.error_type and not attempt.error_type) then
      reply.undecided[#reply.undecided + 1] = undecided_view(attempt)
      selection.spend(plan, REPORTING)
    elseif attempt or plan.is_exact then
      reply.count = reply.count + 1
      selection.spend(plan, 1)
    end
  end)
  return reply
end)
