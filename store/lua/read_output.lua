#!lua flags=no-writes
-- Pages of a session's execution records, which share `budget` bytes.
-- Args: session_id, budget, items ({execution_id, source, position}; a position is {born, revision, offset}).
-- Returns {record, page} for each item, and {} for one that has no record.
local call = require("call")
local executions = require("executions")
local sessions = require("sessions")
local texts = require("texts")

local function offset_in(record, item)
  local position = item.position
  if position then
    return position[1] == record.born and position[2] == record.texts[item.source].revision and position[3] or -1
  end
end

return call.run(function(args)
  local session, budget, found = sessions.named(args.session_id), args.budget, {}
  for i, item in ipairs(args.items) do
    local record = session and executions.load(session.sid .. "/" .. item.execution_id)
    local share = math.floor(budget / (#args.items - i + 1))
    local page = record and texts.page(record, item.source, offset_in(record, item), share)
    budget = budget - #(page and page.text or "")
    found[i] = { record = record, page = page }
  end
  return found
end)
