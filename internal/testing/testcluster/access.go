package testcluster

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// RBAC is what a user may do.
type RBAC struct {
	// Rules apply within Namespace.
	Namespace string
	Rules     []rbacv1.PolicyRule
	// ClusterRules apply everywhere.
	ClusterRules []rbacv1.PolicyRule
}

// A User has only the rights that it was granted.
type User struct {
	Name   string
	Config *rest.Config

	cluster *Cluster
	// granted are the roles and bindings of the last Grant.
	granted []client.Object
	rbac    RBAC
}

// User returns a new user, once the API server enforces rbac for it.
func (c *Cluster) User(ctx context.Context, rbac RBAC) (*User, error) {
	name := "user-" + rand.String(8)
	c.mu.Lock()
	authenticated, err := c.env.AddUser(envtest.User{Name: name}, &rest.Config{QPS: c.Config.QPS, Burst: c.Config.Burst})
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	user := &User{Name: name, Config: authenticated.Config(), cluster: c}
	return user, user.Grant(ctx, rbac)
}

// Grant takes away all the user's rights, gives those of rbac, and waits until
// the API server enforces them.
func (u *User) Grant(ctx context.Context, rbac RBAC) error {
	for _, object := range u.granted {
		if err := u.cluster.Client.Delete(ctx, object); err != nil {
			return err
		}
	}
	if err := u.awaitAccess(ctx, false); err != nil {
		return err
	}
	u.rbac = rbac
	u.granted = u.rolesFor(rbac)
	for _, object := range u.granted {
		if err := u.cluster.Client.Create(ctx, object); err != nil {
			return err
		}
	}
	return u.awaitAccess(ctx, true)
}

func (u *User) rolesFor(rbac RBAC) []client.Object {
	var objects []client.Object
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: u.Name}}
	if len(rbac.Rules) > 0 {
		meta := metav1.ObjectMeta{Namespace: rbac.Namespace, Name: u.Name}
		objects = append(objects,
			&rbacv1.Role{ObjectMeta: meta, Rules: rbac.Rules},
			&rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: u.Name}})
	}
	if len(rbac.ClusterRules) > 0 {
		meta := metav1.ObjectMeta{Name: u.Name}
		objects = append(objects,
			&rbacv1.ClusterRole{ObjectMeta: meta, Rules: rbac.ClusterRules},
			&rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: u.Name}})
	}
	return objects
}

// awaitAccess asks about one right of each role, since a role arrives whole.
func (u *User) awaitAccess(ctx context.Context, allowed bool) error {
	if len(u.rbac.Rules) > 0 {
		if err := u.awaitRule(ctx, u.rbac.Namespace, u.rbac.Rules[0], allowed); err != nil {
			return err
		}
	}
	if len(u.rbac.ClusterRules) > 0 {
		return u.awaitRule(ctx, "", u.rbac.ClusterRules[0], allowed)
	}
	return nil
}

func (u *User) awaitRule(ctx context.Context, namespace string, rule rbacv1.PolicyRule, allowed bool) error {
	spec := authorizationv1.SubjectAccessReviewSpec{User: u.Name}
	if len(rule.NonResourceURLs) > 0 {
		spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: first(rule.Verbs), Path: rule.NonResourceURLs[0]}
	} else {
		spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: first(rule.Verbs),
			Group: first(rule.APIGroups), Resource: first(rule.Resources), Name: first(rule.ResourceNames),
		}
	}
	return Await(ctx, func(ctx context.Context) error {
		review := &authorizationv1.SubjectAccessReview{Spec: spec}
		if err := u.cluster.Client.Create(ctx, review); err != nil {
			return err
		}
		if review.Status.Allowed != allowed {
			return fmt.Errorf("%s: allowed is still %t for %s", u.Name, review.Status.Allowed, &rule)
		}
		return nil
	})
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

// ServiceAccount returns a config with a token of an existing ServiceAccount,
// such as one that Apply made.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name string) (*rest.Config, error) {
	token, err := c.Clientset.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("get a token for %s/%s: %w", namespace, name, err)
	}
	cfg := rest.AnonymousClientConfig(c.Config)
	cfg.BearerToken = token.Status.Token
	return cfg, nil
}
