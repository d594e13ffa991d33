package testcluster

import (
	"net/http"
	"net/url"
	"strings"
)

// A Request is one call that reached a [Proxy].
type Request struct {
	// Verb is as in RBAC: get, list, watch, create, update, patch or delete.
	Verb string
	// Resource is the plural, such as "secrets", or empty for discovery and the
	// like. Name comes from the path or the field selector; a create has none.
	Resource, Namespace, Name string
	Query                     url.Values
	// Code is the HTTP status, or zero if there has been no answer.
	Code int
}

// IsWrite says whether the request asks for a change, accepted or not.
func (r Request) IsWrite() bool {
	return r.Verb != "get" && r.Verb != "list" && r.Verb != "watch" && r.Resource != "selfsubjectaccessreviews"
}

// Accepted says whether the request was answered with success.
func (r Request) Accepted() bool { return r.Code >= 200 && r.Code < 300 }

func parseRequest(httpReq *http.Request) Request {
	r := Request{Verb: strings.ToLower(httpReq.Method), Query: httpReq.URL.Query()}
	path := strings.Split(strings.Trim(httpReq.URL.Path, "/"), "/")
	switch {
	case path[0] == "api" && len(path) > 2:
		path = path[2:]
	case path[0] == "apis" && len(path) > 3:
		path = path[3:]
	default:
		return r
	}
	if path[0] == "namespaces" && len(path) > 2 {
		r.Namespace = path[1]
		path = path[2:]
	}
	r.Resource = path[0]
	if len(path) > 1 {
		r.Name = path[1]
	}
	switch {
	case httpReq.Method == http.MethodPost:
		r.Verb = "create"
	case httpReq.Method == http.MethodPut:
		r.Verb = "update"
	case httpReq.Method == http.MethodGet && r.Name == "":
		r.Verb = "list"
		if r.Query.Get("watch") == "true" {
			r.Verb = "watch"
		}
		if name, ok := strings.CutPrefix(r.Query.Get("fieldSelector"), "metadata.name="); ok {
			r.Name = name
		}
	}
	return r
}
