package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

// redirector sends the client to the query's "to", or counts its "hops" down.
func redirector(w http.ResponseWriter, r *http.Request) {
	to := r.FormValue("to")
	if hops, _ := strconv.Atoi(r.FormValue("hops")); hops > 0 {
		to = fmt.Sprint("/?hops=", hops-1)
	}
	if to != "" {
		w.Header().Set("Location", to)
		w.WriteHeader(http.StatusFound)
	}
}

func TestRedirectsStayOnTheHostAndOnTLS(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		api, other := lab.Origin(apiName, redirector), lab.Origin("other.example.com", nil)
		client := lab.Start(routes(api.Route(), other.Route())).Client(v)
		for _, to := range []string{other.URL, "//" + other.Host, "http://" + api.Host, "https://" + apiName, "https://user@" + api.Host} {
			reply := client.Get(api.URL + "/?to=" + url.QueryEscape(to)).WantRefusal(refusal.RedirectNotAllowed)
			rig.Equal(t, "Location", reply.Header.Get("Location"), "")
		}
		reply := client.Get(api.URL+"/?to="+api.URL+"/next").Want(302, "")
		rig.Equal(t, "Location", reply.Header.Get("Location"), api.URL+"/next")
		rig.Equal(t, "requests, as none is followed", len(api.Requests())+len(other.Requests()), 6)
	})
}

func TestFiveHopsPassAndSixDoNot(t *testing.T) {
	rig.EachVersion(t, func(_ *testing.T, lab *rig.Lab, v rig.Version) {
		api, proxy := serve(lab, redirector)
		client := proxy.Client(v)
		client.HTTP.CheckRedirect = nil
		client.Get(api.URL+"/?hops=5").Want(200, "")
		client.Get(api.URL + "/?hops=6").WantRefusal(refusal.TooManyRedirects)
		client.Get(api.URL+"/?hops=5").Want(200, "")
	})
}

func TestRedirectToOpensOneURLWithNoCredential(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		cdn := lab.Origin("cdn.example.com", nil)
		api, proxy := serve(lab, redirector, lab.Key(), "redirect_to: ['"+cdn.Host+"']")
		client, signed := proxy.Client(v), cdn.URL+"/blob?sig=1"
		client.Get(signed).WantRefusal(refusal.HostNotAllowed)
		client.Get(api.URL+"/?to="+url.QueryEscape(signed)).Want(302, "")
		client.Get(cdn.URL + "/blob?sig=2").WantRefusal(refusal.HostNotAllowed)
		client.Call("POST", signed, nil).WantRefusal(refusal.HostNotAllowed)
		rig.Equal(t, "connections", cdn.Connections(), 0)
		client.Get(signed).Want(200, "ok")
		rig.Equal(t, "Authorization", cdn.Last().Header.Get("Authorization"), "")
	})
}
