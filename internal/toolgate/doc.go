// Package toolgate is the JSON-RPC filter in front of an MCP server.
//
// It sends only messages that it has parsed and written out again, in both
// directions, and opens no socket: an Origin carries its requests. Start with
// callTool, the path of one tools/call.
package toolgate
