-- Why an owner waits. A format 1 client rejects a record whose reason it does not know, so such a wait is stored as a
-- sleep, with the reason at the start of its detail.
local reasons = {}

local NEW = { store_full = true, signal = true, limit = true, budget = true, machine = true }

-- Returns the `waiting_for` and the `waiting_detail` to store.
function reasons.stored(reason, detail)
  if NEW[reason] then
    return "sleep", reason .. (detail and " " .. detail or "")
  end
  return reason, detail
end

-- The reverse. Returns the reason and the detail to show.
function reasons.shown(reason, detail)
  local new, rest = (detail or ""):match("^([%l_]+) ?(.*)$")
  if not NEW[new] then
    return reason, detail
  elseif reason == "sleep" then
    return new, rest ~= "" and rest or nil
  end
  return reason, nil
end

return reasons
