#!lua flags=allow-oom
-- Marks an attempt as cancelled, and starts on its descendants.
-- Args: attempt_id, reason; from inside an attempt, fence and identity. Returns the journal entry.
local attempts = require("attempts")
local call = require("call")
local endings = require("endings")
local journal = require("journal")
local timer_handlers = require("timer_handlers")

return call.run(function(args)
  local entry = journal.once(args, function()
    endings.cancel(attempts.find(args.attempt_id), args.reason)
  end)
  timer_handlers.run_due()
  return entry
end)
