-- Attempts that wait for room in a full Redis.
-- A format 1 client rejects a record whose reason it does not know, so that wait is stored as a sleep with a detail.
local room = {}

local REASON = "store_full"

-- Stands where an attempt's id would, for the set of the unloaded attempts that wait for room.
room.ID = "room"

-- Returns the `waiting_for` and the `waiting_detail` to store for an owner's reason.
function room.stored(reason)
  if reason == REASON then
    return "sleep", REASON
  end
  return reason, nil
end

-- The reverse. Returns the reason and the detail to show.
function room.shown(reason, detail)
  if detail == REASON then
    return reason == "sleep" and REASON or reason, nil
  end
  return reason, detail
end

return room
