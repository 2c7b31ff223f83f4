# Stands in for PureLB's agent. The node has the served address while the Service has a ready
# endpoint on it, and BIRD announces what the node has.
slices() {
    kubectl get endpointslices --selector kubernetes.io/service-name=dhcp-fastpath "$@"
}

while sleep 1; do
    slices --watch --output name | while read -r _; do
        ready=$(slices --output 'jsonpath={..endpoints[?(@.conditions.ready==true)].nodeName}') || continue
        echo "$(date +%T) ready: $ready"
        case " $ready " in
        *" $NODE "*) ip address replace "$SERVED/32" dev lo ;;
        *) ip address flush dev lo to "$SERVED/32" ;;
        esac
    done
done
