#!lua flags=no-writes
-- Returns {published, overrides}: the workers' settings, and for each process that lately had others,
-- three lines with its role, its id and its own settings.
local call = require("call")
local fleet_settings = require("fleet_settings")
local keys = require("keys")

return call.run(function()
  local overrides = redis.call("ZRANGE", keys.overrides, call.now, "+inf", "BYSCORE")
  return { published = fleet_settings.read(), overrides = overrides }
end)
