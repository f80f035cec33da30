"""A plain network as compiled values, in float32."""
