#!lua flags=allow-oom
-- A turn gives back results that it claimed for a wait which never returned them.
-- Args: fence, ids. Those that it has not claimed are skipped.
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local leases = require("leases")

return call.run(function(args)
  local turn = leases.fence(args.fence)
  for _, id in ipairs(args.ids) do
    local result = attempts.visible(id)
    if result and result.delivery_claim and result.delivery_claim.claim_id == turn.attempt_id then
      delivery.withdraw(result)
      delivery.give_back(result)
    end
  end
end)
