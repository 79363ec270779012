package api

import "glovebox/internal/transport"

// These are in package transport.
const (
	SocketName = transport.SocketName
	MaxReply   = transport.MaxReply
)

// These are in package transport.
var (
	ClientOptions = transport.ClientOptions
	DialSocket    = transport.DialSocket
)
