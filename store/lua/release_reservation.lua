#!lua flags=allow-oom
-- Ends a try's reservation, or its wait for one.
-- Args: fence, name, try_id, rests (it only gives back its places and its share of the budgets for a while),
--   is_unused (it made no call that counts), cooldown (for its first allowance).
local allowances = require("allowances")
local call = require("call")
local leases = require("leases")
local limits = require("limits")
local lines = require("lines")
local reservations = require("reservations")

return call.run(function(args)
  local reservation = reservations.load(leases.fence(args.fence).attempt_id .. "/" .. args.name)
  if not reservation or reservation.try_id ~= args.try_id then
    return
  elseif args.cooldown then
    allowances.cool(limits.allowance(reservation.allowances[1]), args.cooldown)
  end
  reservation.is_settled = reservation.is_settled or args.is_unused
  lines.let_go(reservation)
  if not args.rests then
    reservations.remove(reservation)
  else
    reservation.is_lent = true
    reservations.save(reservation)
  end
  lines.serve()
end)
