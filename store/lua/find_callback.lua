#!lua flags=no-writes
-- Refuses a callback that is unknown, or whose attempt has ended.
-- Args: mailbox, secret.
local call = require("call")
local mailboxes = require("mailboxes")

return call.run(function(args)
  mailboxes.find_callback(args.mailbox, args.secret)
end)
