#!lua flags=no-writes
-- A share of a list of records, newest first.
-- Args: limit, before, full, and the filters of lib/selection.lua.
-- Returns {records, now, decoded, before}. It may be short; the list goes on as long as `before` is set.
local call = require("call")
local selection = require("selection")
local views = require("views")

local VIEWING = 40

return call.run(function(args)
  local plan, records = selection.plan(args), {}
  local before = plan and selection.scan(plan, function(id)
    local attempt = selection.match(plan, id)
    if attempt then
      local view = views.record(attempt, not args.full)
      records[#records + 1] = view
      selection.spend(plan, VIEWING + (#(view.content or "") + #(view.error or "")) / 128)
    end
    return #records == args.limit
  end)
  return { records = records, now = call.now, decoded = plan and plan.decoded or 0, before = before }
end)
