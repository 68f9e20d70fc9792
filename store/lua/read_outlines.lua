#!lua flags=no-writes
-- What a parent's timeline shows of its children.
-- Args: ids. Returns id -> {name, status, accepted_at, terminal_at, usage, tries}, for those that still have a record.
local attempts = require("attempts")
local call = require("call")

return call.run(function(args)
  local outlines = {}
  for _, id in ipairs(args.ids) do
    local child = attempts.visible(id)
    outlines[id] = child and {
      name = child.subagent_name, status = child.execution_status, accepted_at = child.accepted_at,
      terminal_at = child.terminal_at, usage = child.usage, tries = (child.retries_used or 0) + 1,
    }
  end
  return outlines
end)
