package rotator

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/livecert/livecert/internal/kube/podnamespace"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
)

const (
	// minLifetime leaves time to renew, given that X.509 counts whole seconds.
	minLifetime = 2 * time.Second
	// maxCommonName is RFC 5280's limit.
	maxCommonName = 64
)

// config checks the options and fills in their defaults.
func (o Options) config() (*rotation.Config, error) {
	c := &rotation.Config{Labels: maps.Clone(o.Labels), Annotations: maps.Clone(o.Annotations), Owner: o.Owner.DeepCopy(), ReadyAfter: trust.Moment}
	for _, set := range []func(*rotation.Config) error{o.setSubjects, o.setTargets, o.setDurations, o.setKeyType, checkMetadata} {
		if err := set(c); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (o Options) setSubjects(c *rotation.Config) (err error) {
	if o.Secret.Namespace, err = podnamespace.Resolve(o.Secret.Namespace); err != nil {
		return fmt.Errorf("the option Secret.Namespace %w", err)
	}
	main := Certificate{Secret: o.Secret, Service: o.Service, Services: o.Services, DNSNames: o.DNSNames, IPAddresses: o.IPAddresses, Usages: o.Usages}
	if c.Main, err = main.subject(""); err != nil {
		return err
	}
	if len(c.Main.Hosts) == 0 {
		return errNoNames
	}
	used := []types.NamespacedName{o.Secret}
	for i, cert := range o.Certificates {
		subject, err := cert.subject(o.Secret.Namespace)
		if err == nil && slices.Contains(used, subject.Secret) {
			err = fmt.Errorf("the Secret %s is used twice", subject.Secret)
		}
		if err != nil {
			return fmt.Errorf("in Certificates[%d]: %w", i, err)
		}
		used, c.Extras = append(used, subject.Secret), append(c.Extras, subject)
	}
	return nil
}

var errNoNames = errors.New("set Service, DNSNames or IPAddresses")

func (c Certificate) subject(defaultNamespace string) (issue.Subject, error) {
	c.Secret.Namespace = cmp.Or(c.Secret.Namespace, defaultNamespace)
	if err := cmp.Or(
		invalid("Secret.Namespace", c.Secret.Namespace, validation.IsDNS1123Label),
		invalid("Secret.Name", c.Secret.Name, validation.IsDNS1123Subdomain),
	); err != nil {
		return issue.Subject{}, err
	}
	hosts, err := c.hosts()
	if err != nil {
		return issue.Subject{}, err
	}
	s := issue.Subject{
		Secret: c.Secret, Hosts: hosts, Usages: slices.Clone(c.Usages),
		CommonName: c.CommonName, Organizations: slices.Clone(c.Organizations),
	}
	if len(s.Usages) == 0 {
		s.Usages = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	}
	switch {
	case slices.ContainsFunc(s.Usages, func(u x509.ExtKeyUsage) bool {
		return u != x509.ExtKeyUsageServerAuth && u != x509.ExtKeyUsageClientAuth
	}):
		return s, errors.New("only ExtKeyUsageServerAuth and ExtKeyUsageClientAuth may be in Usages")
	case len(hosts) == 0 && slices.Contains(s.Usages, x509.ExtKeyUsageServerAuth):
		return s, errNoNames
	case len(hosts) == 0 && s.CommonName == "":
		return s, errors.New("set CommonName, Service, DNSNames or IPAddresses")
	case !utf8.ValidString(s.CommonName) || slices.ContainsFunc(s.Organizations, func(o string) bool { return !utf8.ValidString(o) }):
		return s, errors.New("only valid UTF-8 may be in CommonName and Organizations")
	case s.CommonName == "":
		s.CommonName = hosts[0][:min(len(hosts[0]), maxCommonName)]
	}
	return s, nil
}

func (c Certificate) hosts() ([]string, error) {
	var hosts []string
	add := func(host string) {
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	addService := func(option string, service types.NamespacedName) error {
		name, namespace := service.Name, cmp.Or(service.Namespace, c.Secret.Namespace)
		qualified := name + "." + namespace
		for _, host := range []string{qualified + ".svc", qualified + ".svc.cluster.local", qualified, name} {
			add(host)
		}
		return cmp.Or(invalid(option+".Name", name, validation.IsDNS1123Label), invalid(option+".Namespace", namespace, validation.IsDNS1123Label))
	}
	if c.Service != (types.NamespacedName{}) {
		if err := addService("Service", c.Service); err != nil {
			return nil, err
		}
	}
	for i, service := range c.Services {
		if err := addService(fmt.Sprintf("Services[%d]", i), service); err != nil {
			return nil, err
		}
	}
	for i, name := range c.DNSNames {
		if ip := net.ParseIP(name); ip != nil {
			add(ip.String()) // As a DNS name, no client would match it.
			continue
		}
		name = strings.ToLower(strings.TrimSuffix(name, "."))
		if err := invalid(fmt.Sprintf("DNSNames[%d]", i), strings.TrimPrefix(name, "*."), validation.IsDNS1123Subdomain); err != nil {
			return nil, err
		}
		add(name)
	}
	for i, ip := range c.IPAddresses {
		if ip.To16() == nil {
			return nil, fmt.Errorf("IPAddresses[%d] is not an IP address", i)
		}
		add(ip.String())
	}
	return hosts, nil
}

func invalid(option, value string, check func(string) []string) error {
	if value == "" {
		return fmt.Errorf("%s is empty", option)
	}
	if problems := check(value); len(problems) > 0 {
		return fmt.Errorf("%s %q is invalid: %s", option, value, problems[0])
	}
	return nil
}

func (o Options) setTargets(c *rotation.Config) (err error) {
	for i, t := range o.Targets {
		if c.Targets, err = target.Append(c.Targets, target.Spec(t)); err != nil {
			return fmt.Errorf("in Targets[%d]: %w", i, err)
		}
	}
	return nil
}

func (o Options) setDurations(c *rotation.Config) error {
	c.Durations = format.Durations{CALifetime: o.CALifetime, LeafLifetime: o.LeafLifetime, Settle: o.Settle, Overlap: o.Overlap}.WithDefaults()
	switch {
	case c.CALifetime < minLifetime:
		return fmt.Errorf("CALifetime is %s, but must be at least %s", c.CALifetime, minLifetime)
	case c.LeafLifetime < minLifetime:
		return fmt.Errorf("LeafLifetime is %s, but must be at least %s", c.LeafLifetime, minLifetime)
	case c.Settle < 0:
		return fmt.Errorf("the Settle time is negative (%s)", c.Settle)
	case c.Overlap < 0:
		return fmt.Errorf("the Overlap time is negative (%s)", c.Overlap)
	case c.Settle >= c.CALifetime/3-c.Overlap:
		return fmt.Errorf("a rotation must fit in the last third of a CA's life, but Settle (%s) plus Overlap (%s) is not under a third of CALifetime (%s)",
			c.Settle, c.Overlap, c.CALifetime)
	default:
		return nil
	}
}

func (o Options) setKeyType(c *rotation.Config) error {
	switch o.KeyType {
	case "":
	case ECDSAP256:
		c.OnlyECDSA = true
	case RSA2048:
		c.RSABits = 2048
	case RSA3072:
		c.RSABits = 3072
	case RSA4096:
		c.RSABits = 4096
	default:
		return fmt.Errorf("KeyType %q is not one of %s, %s, %s and %s", o.KeyType, ECDSAP256, RSA2048, RSA3072, RSA4096)
	}
	return nil
}

// checkMetadata finds now what would otherwise make every write fail.
func checkMetadata(c *rotation.Config) error {
	problems := metavalidation.ValidateLabels(c.Labels, field.NewPath("Labels"))
	problems = append(problems, apivalidation.ValidateAnnotations(c.Annotations, field.NewPath("Annotations"))...)
	if c.Owner != nil {
		problems = append(problems, apivalidation.ValidateOwnerReferences([]metav1.OwnerReference{*c.Owner}, field.NewPath("Owner"))...)
	}
	return problems.ToAggregate()
}
