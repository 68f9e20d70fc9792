#!lua flags=allow-oom
-- Commits a wave: an action checkpoint, which also clears the wave's journal, or a failed one.
-- Args: fence, kind, wave, body, is_whole (the body has the whole state), actions, position, and what
--   `advance` takes for the wave that follows. The same wave and kind repeat harmlessly.
local call = require("call")
local journal = require("journal")
local leases = require("leases")
local runs = require("runs")
local waves = require("waves")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  local run = runs.load(attempt.run_id)
  if args.wave ~= run.waves then
    return
  elseif args.kind == "failed" and run.failed_in == run.occurrence then
    -- A new owner has replayed the wave, and showed its nodes as running meanwhile.
    return waves.show(run, attempt, args)
  end
  run.uncertain = nil
  run.base = args.is_whole and run.head + 1 or run.base
  if args.kind == "action" then
    run.waves, run.actions, run.position = run.waves + 1, args.actions, args.position
    run.left_behind = nil
    journal.clear(attempt)
  else
    run.failed_in = run.occurrence
  end
  waves.show(run, attempt, args)
  runs.checkpoint(run, args.kind, args.body)
end)
