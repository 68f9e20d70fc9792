#!lua
-- Is refused while Redis is out of memory, by the same test as new work is.
-- Args: wakes, to put the unloaded attempts that wait for room back in line.
local call = require("call")
local endings = require("endings")
local room = require("room")

return call.run(function(args)
  if args.wakes then
    endings.wake_sleepers(room.ID)
  end
end)
