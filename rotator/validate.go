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

var errNoNames = errors.New("set Service, DNSNames or IPAddresses")

// config checks the options and fills in their defaults.
func (o Options) config() (*rotation.Config, error) {
	c := &rotation.Config{
		ReadyAfter:  trust.Moment,
		Labels:      maps.Clone(o.Labels),
		Annotations: maps.Clone(o.Annotations),
		Owner:       o.Owner.DeepCopy(),
	}
	for _, set := range []func(*rotation.Config) error{o.setSubjects, o.setTargets, o.setDurations, o.setKeyType, checkMetadata} {
		if err := set(c); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (o Options) setSubjects(c *rotation.Config) error {
	namespace, err := podnamespace.Resolve(o.Secret.Namespace)
	if err != nil {
		return fmt.Errorf("the option Secret.Namespace %w", err)
	}
	main := Certificate{Secret: o.Secret, Service: o.Service, Services: o.Services, DNSNames: o.DNSNames, IPAddresses: o.IPAddresses, Usages: o.Usages}
	c.Main, err = main.subject(namespace)
	if err != nil {
		return err
	}
	if len(c.Main.Hosts) == 0 {
		return errNoNames
	}

	used := map[types.NamespacedName]bool{c.Main.Secret: true}
	for i, cert := range o.Certificates {
		subject, err := cert.subject(namespace)
		if err != nil {
			return fmt.Errorf("in Certificates[%d]: %w", i, err)
		}
		if used[subject.Secret] {
			return fmt.Errorf("in Certificates[%d]: the Secret %s is used twice", i, subject.Secret)
		}
		used[subject.Secret] = true
		c.Extras = append(c.Extras, subject)
	}
	return nil
}

func (c Certificate) subject(defaultNamespace string) (issue.Subject, error) {
	c.Secret.Namespace = cmp.Or(c.Secret.Namespace, defaultNamespace)
	if err := invalid("Secret.Namespace", c.Secret.Namespace, validation.IsDNS1123Label); err != nil {
		return issue.Subject{}, err
	}
	if err := invalid("Secret.Name", c.Secret.Name, validation.IsDNS1123Subdomain); err != nil {
		return issue.Subject{}, err
	}
	hosts, err := c.hosts()
	if err != nil {
		return issue.Subject{}, err
	}
	s := issue.Subject{
		Secret:        c.Secret,
		CommonName:    c.CommonName,
		Organizations: slices.Clone(c.Organizations),
		Hosts:         hosts,
		Usages:        slices.Clone(c.Usages),
	}
	if len(s.Usages) == 0 {
		s.Usages = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	}
	if s.CommonName == "" && len(hosts) > 0 {
		s.CommonName = hosts[0][:min(len(hosts[0]), maxCommonName)]
	}
	return s, checkSubject(s)
}

func checkSubject(s issue.Subject) error {
	for _, usage := range s.Usages {
		if usage != x509.ExtKeyUsageServerAuth && usage != x509.ExtKeyUsageClientAuth {
			return errors.New("only ExtKeyUsageServerAuth and ExtKeyUsageClientAuth may be in Usages")
		}
	}
	if len(s.Hosts) == 0 && s.IsServer() {
		return errNoNames
	}
	if s.CommonName == "" {
		return errors.New("set CommonName, Service, DNSNames or IPAddresses")
	}
	for _, text := range append([]string{s.CommonName}, s.Organizations...) {
		if !utf8.ValidString(text) {
			return errors.New("only valid UTF-8 may be in CommonName and Organizations")
		}
	}
	return nil
}

// hosts returns each name once, in the form that a client compares.
func (c Certificate) hosts() ([]string, error) {
	var hosts []string
	if c.Service != (types.NamespacedName{}) {
		names, err := serviceHosts("Service", c.Service, c.Secret.Namespace)
		if err != nil {
			return nil, err
		}
		hosts = names
	}
	for i, service := range c.Services {
		names, err := serviceHosts(fmt.Sprintf("Services[%d]", i), service, c.Secret.Namespace)
		if err != nil {
			return nil, err
		}
		hosts = issue.AppendMissing(hosts, names...)
	}
	for i, name := range c.DNSNames {
		if ip := net.ParseIP(name); ip != nil {
			// As a DNS name, no client would match it.
			hosts = issue.AppendMissing(hosts, ip.String())
			continue
		}
		name = strings.ToLower(strings.TrimSuffix(name, "."))
		if err := invalid(fmt.Sprintf("DNSNames[%d]", i), strings.TrimPrefix(name, "*."), validation.IsDNS1123Subdomain); err != nil {
			return nil, err
		}
		hosts = issue.AppendMissing(hosts, name)
	}
	for i, ip := range c.IPAddresses {
		if ip.To16() == nil {
			return nil, fmt.Errorf("IPAddresses[%d] is not an IP address", i)
		}
		hosts = issue.AppendMissing(hosts, ip.String())
	}
	return hosts, nil
}

// serviceHosts begins with the name that the API server verifies.
func serviceHosts(option string, service types.NamespacedName, defaultNamespace string) ([]string, error) {
	namespace := cmp.Or(service.Namespace, defaultNamespace)
	if err := invalid(option+".Name", service.Name, validation.IsDNS1123Label); err != nil {
		return nil, err
	}
	if err := invalid(option+".Namespace", namespace, validation.IsDNS1123Label); err != nil {
		return nil, err
	}
	qualified := service.Name + "." + namespace
	return []string{qualified + ".svc", qualified + ".svc.cluster.local", qualified, service.Name}, nil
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

func (o Options) setTargets(c *rotation.Config) error {
	for i, t := range o.Targets {
		specs, err := target.Append(c.Targets, target.Spec(t))
		if err != nil {
			return fmt.Errorf("in Targets[%d]: %w", i, err)
		}
		c.Targets = specs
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
