-- Attempts that wait for room in a full Redis.
local room = {}

-- Stands where an attempt's id would, for the set of the unloaded attempts that wait for room.
room.ID = "room"

return room
