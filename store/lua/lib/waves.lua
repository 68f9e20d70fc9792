-- What a run shows of the wave that is under way.
local attempts = require("attempts")
local runs = require("runs")

local waves = {}

-- `news` holds any of nodes (name -> state), progress, and the recoveries that the running nodes allow.
function waves.show(run, attempt, news)
  runs.set_nodes(run, news.nodes or {})
  run.progress = news.progress or run.progress
  if news.recoveries and news.recoveries ~= attempt.recoveries then
    attempt.recoveries = news.recoveries
    attempts.save(attempt)
  end
  runs.save(run)
end

return waves
