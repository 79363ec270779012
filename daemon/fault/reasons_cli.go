package fault

import "google.golang.org/grpc/codes"

// UnknownUser is the one reason that a guest may give: it has no such user or group.
var UnknownUser = define("UNKNOWN_USER", codes.InvalidArgument)
