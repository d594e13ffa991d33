package kubebuilder_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/livecert/livecert"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/provider/secret"
	"github.com/livecert/livecert/rotator"
)

// The page's code and what livecert setup prints, so that every make test compiles
// them. The scaffold has these variables.
var (
	mgr                                              ctrl.Manager
	webhookCertPath, webhookCertName, webhookCertKey string
)

func Example_files() {
	dir := cmp.Or(webhookCertPath, filepath.Join(os.TempDir(), "k8s-webhook-server", "serving-certs"))
	certs, err := file.New(file.Options{Pairs: []file.Pair{{
		Cert: filepath.Join(dir, webhookCertName),
		Key:  filepath.Join(dir, webhookCertKey),
	}}})
	utilruntime.Must(err)
	utilruntime.Must(livecert.AddToManager(mgr, certs, livecert.WithWebhookServer()))
}

// +kubebuilder:rbac:groups="",namespace="shop-system",resources=secrets,resourceNames="webhook-server-cert",verbs=list;watch
// +kubebuilder:rbac:groups="admissionregistration.k8s.io",resources=mutatingwebhookconfigurations,resourceNames="shop-mutating-webhook-configuration",verbs=list;watch
// +kubebuilder:rbac:groups="admissionregistration.k8s.io",resources=validatingwebhookconfigurations,resourceNames="shop-validating-webhook-configuration",verbs=list;watch
// +kubebuilder:rbac:groups="apiextensions.k8s.io",resources=customresourcedefinitions,resourceNames="orders.shop.example.com",verbs=list;watch

func Example_guard() {
	issued, err := secret.New(mgr.GetConfig(), secret.Options{Names: []string{"webhook-server-cert"}})
	utilruntime.Must(err)
	certs, err := cabundle.Guard(mgr.GetConfig(), issued, cabundle.GuardOptions{
		Targets: []cabundle.Target{
			cabundle.MutatingWebhook("shop-mutating-webhook-configuration"),
			cabundle.ValidatingWebhook("shop-validating-webhook-configuration"),
			cabundle.CRDConversion("orders.shop.example.com"),
		},
	})
	utilruntime.Must(err)
	utilruntime.Must(livecert.AddToManager(mgr, certs, livecert.WithWebhookServer()))
}

// +kubebuilder:rbac:groups="",namespace="shop-system",resources=secrets,resourceNames="webhook-server-cert",verbs=list;watch
// +kubebuilder:rbac:groups="admissionregistration.k8s.io",resources=mutatingwebhookconfigurations,resourceNames="shop-mutating-webhook-configuration",verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="admissionregistration.k8s.io",resources=validatingwebhookconfigurations,resourceNames="shop-validating-webhook-configuration",verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="apiextensions.k8s.io",resources=customresourcedefinitions,resourceNames="orders.shop.example.com",verbs=get;list;watch;patch

func Example_inject() {
	issued, err := secret.New(mgr.GetConfig(), secret.Options{Names: []string{"webhook-server-cert"}})
	utilruntime.Must(err)
	certs, err := cabundle.Guard(mgr.GetConfig(), issued, cabundle.GuardOptions{
		Inject: true,
		Targets: []cabundle.Target{
			cabundle.MutatingWebhook("shop-mutating-webhook-configuration"),
			cabundle.ValidatingWebhook("shop-validating-webhook-configuration"),
			cabundle.CRDConversion("orders.shop.example.com"),
		},
	})
	utilruntime.Must(err)
	utilruntime.Must(livecert.AddToManager(mgr, certs, livecert.WithWebhookServer()))
}

// +kubebuilder:rbac:groups="",namespace="shop-system",resources=secrets,resourceNames="webhook-server-cert",verbs=get;list;watch;update
// +kubebuilder:rbac:groups="",namespace="shop-system",resources=secrets,verbs=create
// +kubebuilder:rbac:groups="",namespace="shop-system",resources=events,verbs=create;patch
// +kubebuilder:rbac:groups="admissionregistration.k8s.io",resources=mutatingwebhookconfigurations,resourceNames="shop-mutating-webhook-configuration",verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="admissionregistration.k8s.io",resources=validatingwebhookconfigurations,resourceNames="shop-validating-webhook-configuration",verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="apiextensions.k8s.io",resources=customresourcedefinitions,resourceNames="orders.shop.example.com",verbs=get;list;watch;patch

func Example_rotator() {
	certs, err := rotator.New(mgr.GetConfig(), rotator.Options{
		Secret:  types.NamespacedName{Name: "webhook-server-cert"},
		Service: types.NamespacedName{Name: "shop-webhook-service"},
		Targets: []cabundle.Target{
			cabundle.MutatingWebhook("shop-mutating-webhook-configuration"),
			cabundle.ValidatingWebhook("shop-validating-webhook-configuration"),
			cabundle.CRDConversion("orders.shop.example.com"),
		},
	})
	utilruntime.Must(err)
	utilruntime.Must(livecert.AddToManager(mgr, certs, livecert.WithWebhookServer()))
}

// A server without a webhook has no manager, but has these.
var (
	ctx context.Context
	cfg *rest.Config
)

func Example_aggregatedAPI() {
	certs, err := rotator.New(cfg, rotator.Options{
		Secret:  types.NamespacedName{Name: "ledger-pair"},
		Service: types.NamespacedName{Name: "ledger"},
		Targets: []cabundle.Target{
			cabundle.APIService("v1.ledger.example.com"),
		},
	})
	utilruntime.Must(err)
	const certDir = "/etc/pair"
	go func() { utilruntime.Must(certs.Start(ctx)) }()
	go func() { utilruntime.Must(file.Mirror(ctx, certs, certDir)) }()
	utilruntime.Must(provider.WaitReady(ctx, certs))
	utilruntime.Must(wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
		_, err := tls.LoadX509KeyPair(certDir+"/tls.crt", certDir+"/tls.key")
		return err == nil, nil
	}))
}
