requirePrimary()
return reply(read(), false)
