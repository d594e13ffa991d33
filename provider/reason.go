package provider

// A Reason names the cause of a [Condition]. The list is closed, and the rotator's
// warning Events use the same names. docs/troubleshooting.md has the cure for each.
type Reason string

// Why a source's latest content is not in service. These show in Snapshot.LoadErr.
const (
	ReasonNotReadYet      Reason = "NotReadYet"      // The API server has not answered yet.
	ReasonNotFound        Reason = "NotFound"        // A file or Secret does not exist.
	ReasonReadFailed      Reason = "ReadFailed"      // It could not be read or fetched.
	ReasonInvalidContent  Reason = "InvalidContent"  // It is empty, does not parse, or has the wrong key.
	ReasonBundleDamaged   Reason = "BundleDamaged"   // A damaged block may hide a CA.
	ReasonRenewalHeldBack Reason = "RenewalHeldBack" // A renewal cannot work, so its predecessor stays.
	ReasonDroppedCAKept   Reason = "DroppedCAKept"   // A dropped CA stays briefly, for a pair that is stuck.
	ReasonSourceProblem   Reason = "SourceProblem"   // The source set Content.Problem.
)

// Why changes may be noticed late. These show in Snapshot.WatchErr.
const (
	ReasonWatchFailed   Reason = "WatchFailed"   // The watch cannot be set up.
	ReasonWatchOverflow Reason = "WatchOverflow" // See ErrOverflow.
	ReasonWatchClosed   Reason = "WatchClosed"   // See ErrWatchClosed.
	ReasonNeverStarted  Reason = "NeverStarted"  // It serves handshakes, and nothing has called Start.
)

// What is in service, but deserves attention. These show in Snapshot.Warnings.
const (
	ReasonCertificateUnusable    Reason = "CertificateUnusable"    // Its key, chain or usage rules out the handshakes that it gets.
	ReasonCertificateNotYetValid Reason = "CertificateNotYetValid" // Its NotBefore is in the future.
	ReasonCertificateExpiring    Reason = "CertificateExpiring"    // It has under a tenth of its life left.
	ReasonCertificateExpired     Reason = "CertificateExpired"     // Its NotAfter has passed.
	ReasonIssuerNotYetValid      Reason = "IssuerNotYetValid"      // An intermediate or CA is not valid yet.
	ReasonIssuerExpiring         Reason = "IssuerExpiring"         // An intermediate or CA has under a tenth of its life left.
	ReasonIssuerExpired          Reason = "IssuerExpired"          // An intermediate or CA has expired.
	ReasonRenewalNarrowed        Reason = "RenewalNarrowed"        // A renewal dropped a name or a usage.
	ReasonUnverifiedBySource     Reason = "UnverifiedBySource"     // The source's own CAs do not verify it.
	ReasonBlockSkipped           Reason = "BlockSkipped"           // Part of a file was passed over.
	ReasonNameNotCovered         Reason = "NameNotCovered"         // A client, or DefaultName, has a name that none covers.
	ReasonIssuerUnmatched        Reason = "IssuerUnmatched"        // An entry of PreferIssuers matches nothing.
	ReasonSourceWarning          Reason = "SourceWarning"          // The source set Content.Warnings.
)

// What is wrong with a revocation list. The first three show in Snapshot.LoadErr,
// and the others in Snapshot.Warnings.
const (
	ReasonInvalidCRL     Reason = "InvalidCRL"     // It is empty, damaged or forged.
	ReasonDroppedCRLKept Reason = "DroppedCRLKept" // It is in force from memory, or stands in for a bad one.
	ReasonCAsWithheld    Reason = "CAsWithheld"    // A CA is not trusted, because its CRL is bad and no earlier one stands in.
	ReasonCRLStale       Reason = "CRLStale"       // It is past its nextUpdate, and stays in force.
	ReasonCRLUnchecked   Reason = "CRLUnchecked"   // No CA of the bundle signed it, or it can be applied only in part.
)

// What stands between a certificate and those who verify it, for Guard, the
// rotator and TrustedBy.
const (
	ReasonAwaitingTrust           Reason = "AwaitingTrust"           // The newest certificate is not trusted, or not for long enough.
	ReasonTargetRefuses           Reason = "TargetRefuses"           // An entry would refuse what is served.
	ReasonTargetMissing           Reason = "TargetMissing"           // A required object does not exist.
	ReasonTargetUnusable          Reason = "TargetUnusable"          // It has no place for our bundle.
	ReasonTargetFailed            Reason = "TargetFailed"            // It could not be read or written.
	ReasonHostNotCovered          Reason = "HostNotCovered"          // An entry calls a name that no certificate has.
	ReasonWebhookInterceptsTarget Reason = "WebhookInterceptsTarget" // Writes to it depend on our own webhook.
	ReasonListTakenOver           Reason = "ListTakenOver"           // Our write took an atomic list from its owner.
	ReasonWriteFight              Reason = "WriteFight"              // Another writer keeps undoing ours.
	ReasonPermissionMissing       Reason = "PermissionMissing"       // RBAC denies a verb that is needed.
	ReasonNoCAToInject            Reason = "NoCAToInject"            // Inject's source has no CA.
	ReasonCAStillNeeded           Reason = "CAStillNeeded"           // This replica keeps a dropped CA in the targets.
	ReasonCANeededElsewhere       Reason = "CANeededElsewhere"       // Another replica keeps a dropped CA in the targets.
	ReasonRecordTooLarge          Reason = "RecordTooLarge"          // A target's annotations leave no room for Inject's record.
	ReasonRecordTooNew            Reason = "RecordTooNew"            // A later release wrote that record.
)

// What only the rotator reports.
const (
	ReasonSecretFailed            Reason = "SecretFailed"            // Its Secret could not be read or written.
	ReasonSecretRefused           Reason = "SecretRefused"           // The Secret is not its own to write.
	ReasonSecretLost              Reason = "SecretLost"              // The Secret is gone or damaged, and not restored yet.
	ReasonWebhookInterceptsSecret Reason = "WebhookInterceptsSecret" // Writes to it depend on our own webhook.
	ReasonUnknownAnnotation       Reason = "UnknownAnnotation"       // It has a livecert/ annotation that means nothing.
	ReasonOwnerNotSet             Reason = "OwnerNotSet"             // Its owner reference was refused.
	ReasonNoTargets               Reason = "NoTargets"               // Options.Targets is empty.
	ReasonRotationWaiting         Reason = "RotationWaiting"         // An object holds a rotation up.
	ReasonRotationOverdue         Reason = "RotationOverdue"         // A rotation is well behind its schedule.
	ReasonClockSkew               Reason = "ClockSkew"               // This replica's clock is far off.
)
