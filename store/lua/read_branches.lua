#!lua flags=no-writes
-- Finds the branches that attempts have pushed. An agent's later attempt may have gone on with one.
-- Args: ids. Returns {attempt_id, workspace, is_live} for each that has one.
local attempts = require("attempts")
local call = require("call")
local worktrees = require("worktrees")

return call.run(function(args)
  local found = {}
  for _, id in ipairs(args.ids) do
    local attempt = attempts.visible(id)
    local holder = attempt and attempt.workspace and worktrees.holder(attempt)
    if holder and holder.workspace.remote_ref then
      found[#found + 1] = { attempt_id = id, workspace = holder.workspace, is_live = not holder.terminal_at or nil }
    end
  end
  return found
end)
