#!lua flags=allow-oom
-- A process says which settings it has set, and learns the fleet's. A worker or beat first raises the stored format.
-- Args: process, role (worker, beat or client), own (its settings, as JSON), publishes, since (the `now` of its first
--   check-in as one that publishes).
-- Returns {published, now, format}.
local call = require("call")
local fleet_settings = require("fleet_settings")
local formats = require("formats")

return call.run(function(args)
  if args.role ~= "client" then
    formats.upgrade()
  end
  if args.publishes then
    fleet_settings.publish(args.process, cjson.decode(args.own), args.since)
  end
  local published = fleet_settings.read()
  fleet_settings.note_overrides(args.role, args.process, args.own, published)
  return { published = published, now = call.now, format = call.format }
end)
