package signin

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/ownclient"
)

// emailForm is printable ASCII around one @, so an address can neither pass for a plain user name nor hide characters.
var emailForm = regexp.MustCompile(`^[!-?A-~]{1,64}@[A-Za-z0-9.-]{1,189}$`)

type claims struct {
	Party    string `json:"azp"`
	Email    string `json:"email"`
	Verified *truth `json:"email_verified"`
}

// truth is a boolean that some providers quote.
type truth bool

func (t *truth) UnmarshalJSON(text []byte) error {
	*t = string(text) == `true` || string(text) == `"true"`
	return nil
}

func (p *Provider) identify(ctx context.Context, remote *oidc.Provider, token *oauth2.Token, a attempt) (approval.Person, error) {
	id, said, err := p.verify(ctx, remote, token, a)
	if err != nil {
		return approval.Person{}, p.fault("the ID token is not valid", err)
	}
	if (said.Email == "" || said.Verified == nil) && remote.UserInfoEndpoint() != "" {
		if said, err = userInfo(ctx, remote, token, id.Subject); err != nil {
			return approval.Person{}, p.fault("the identity provider gave no user info", err)
		}
	}
	switch {
	case said.Verified == nil || !bool(*said.Verified):
		return approval.Person{}, errors.New("the identity provider has not verified your email address")
	case !emailForm.MatchString(said.Email):
		return approval.Person{}, fmt.Errorf("%.100q is not a plain email address", said.Email)
	case strings.EqualFold(said.Email, p.localUser): // a machine in a directory domain has such user names
		return approval.Person{}, errors.New("your address is also the name of the user who runs Postern: use `postern approvals open`")
	}
	return approval.Person{Name: strings.ToLower(said.Email)}, nil
}

// verify adds to go-oidc's checks of signature, issuer, audience and expiry those that it leaves to its caller.
func (p *Provider) verify(ctx context.Context, remote *oidc.Provider, token *oauth2.Token, a attempt) (id *oidc.IDToken, said claims, err error) {
	raw, _ := token.Extra("id_token").(string)
	if id, err = remote.Verifier(&oidc.Config{ClientID: p.config.ClientID}).Verify(ctx, raw); err != nil {
		return nil, said, err
	}
	switch err = id.Claims(&said); {
	case err != nil:
	case id.Nonce != a.nonce():
		err = errors.New("its nonce is another sign-in's")
	case said.Party != p.config.ClientID && (said.Party != "" || len(id.Audience) > 1):
		err = errors.New("it was issued to another client")
	}
	return id, said, err
}

// userInfo serves the providers that keep the address out of the ID token.
func userInfo(ctx context.Context, remote *oidc.Provider, token *oauth2.Token, subject string) (said claims, err error) {
	if err := ownclient.CheckSecure(remote.UserInfoEndpoint()); err != nil {
		return said, err
	}
	info, err := remote.UserInfo(ctx, oauth2.StaticTokenSource(token))
	if err != nil {
		return said, err
	}
	if subject == "" || info.Subject != subject {
		return said, errors.New("it is about someone else")
	}
	err = info.Claims(&said)
	return said, err
}
